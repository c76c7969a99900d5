__attribute__((reqd_work_group_size(64, 1, 1)))
__kernel void small__0__pack(__global float* restrict weights_, __global float* restrict packed_) {
  int v_0_ = ((int)get_local_id(0) & 63);
  int v_1_ = ((((int)get_group_id(0) * 64) + v_0_) & 2147483647);
  int v_2_ = (v_1_ * 4);
  if (v_1_ < 36) {
    float4 v_4_ = ((__global float4*)weights_)[(v_2_ >> 2)];
    ((__global float4*)packed_)[(v_2_ >> 2)] = v_4_;
  }
}

__attribute__((reqd_work_group_size(64, 1, 1)))
__kernel void small__0__run(__global float* restrict input_, __global float* restrict weights_, __global float* restrict bias_, __global float* restrict output_, int begin0, int begin1, int begin2, int end0, int end1, int end2, int input_offset, int input_stride1, int input_stride2) {
  int v_0_ = ((int)get_local_id(0) & 63);
  int v_1_ = ((((int)get_group_id(0) * 64) + v_0_) & 2147483647);
  int v_2_ = (v_1_ % 4);
  int v_3_ = (v_1_ / 4);
  int v_4_ = (v_3_ % 4);
  int v_5_ = (v_3_ / 4);
  int v_6_ = ((v_5_ + (begin0 / 2)) * 2);
  int v_7_ = (v_4_ * 2);
  int v_8_ = (v_2_ * 4);
  if (((bool)(((bool)(((bool)(((bool)(v_5_ < ((((end0 - 1) / 2) + 1) - (begin0 / 2)))) && ((bool)((begin1 - 2) < v_7_)))) && ((bool)(end1 > v_7_)))) && ((bool)((begin2 - 4) < v_8_)))) && ((bool)(end2 > v_8_))) {
    if (((bool)(((bool)(((bool)(v_6_ >= 2)) && ((bool)(v_6_ <= 4)))) && ((bool)(v_7_ >= 2)))) && ((bool)(v_7_ <= 4))) {
      int v_9_ = ((v_8_ + ((input_stride1 * (v_6_ + -1)) + (input_stride2 * (v_7_ + -1)))) + input_offset);
      int4 v_ = (int4)((v_9_)+(1*0), (v_9_)+(1*1), (v_9_)+(1*2), (v_9_)+(1*3));
      float4 v_11_ = ((float4)(input_[v_.s0],input_[v_.s1],input_[v_.s2],input_[v_.s3]));
      float4 v_13_ = ((__global float4*)weights_)[(v_8_ >> 2)];
      float4 v_15_ = ((__global float4*)bias_)[(v_8_ >> 2)];
      float4 v_16_ = ((v_11_ * v_13_) + v_15_);
      int v_17_ = ((v_8_ + ((input_stride1 * (v_6_ + -1)) + (input_stride2 * v_7_))) + input_offset);
      int4 v__1 = (int4)((v_17_)+(1*0), (v_17_)+(1*1), (v_17_)+(1*2), (v_17_)+(1*3));
      float4 v_18_ = ((float4)(input_[v__1.s0],input_[v__1.s1],input_[v__1.s2],input_[v__1.s3]));
      float4 v_19_ = ((__global float4*)weights_)[((v_8_ >> 2) + 4)];
      float4 v_20_ = ((v_18_ * v_19_) + v_16_);
      float4 v_21_ = ((v_18_ * v_13_) + v_15_);
      int v_22_ = ((v_8_ + ((input_stride1 * (v_6_ + -1)) + (input_stride2 * (v_7_ + 1)))) + input_offset);
      int4 v__2 = (int4)((v_22_)+(1*0), (v_22_)+(1*1), (v_22_)+(1*2), (v_22_)+(1*3));
      float4 v_23_ = ((float4)(input_[v__2.s0],input_[v__2.s1],input_[v__2.s2],input_[v__2.s3]));
      float4 v_24_ = ((__global float4*)weights_)[((v_8_ >> 2) + 8)];
      float4 v_25_ = ((v_23_ * v_24_) + v_20_);
      float4 v_26_ = ((v_23_ * v_19_) + v_21_);
      int v_27_ = ((v_8_ + ((input_stride1 * v_6_) + (input_stride2 * (v_7_ + -1)))) + input_offset);
      int4 v__3 = (int4)((v_27_)+(1*0), (v_27_)+(1*1), (v_27_)+(1*2), (v_27_)+(1*3));
      float4 v_28_ = ((float4)(input_[v__3.s0],input_[v__3.s1],input_[v__3.s2],input_[v__3.s3]));
      float4 v_29_ = ((__global float4*)weights_)[((v_8_ >> 2) + 12)];
      float4 v_30_ = ((v_28_ * v_29_) + v_25_);
      float4 v_31_ = ((v_28_ * v_13_) + v_15_);
      int v_32_ = ((v_8_ + ((input_stride1 * v_6_) + (input_stride2 * v_7_))) + input_offset);
      int4 v__4 = (int4)((v_32_)+(1*0), (v_32_)+(1*1), (v_32_)+(1*2), (v_32_)+(1*3));
      float4 v_33_ = ((float4)(input_[v__4.s0],input_[v__4.s1],input_[v__4.s2],input_[v__4.s3]));
      float4 v_34_ = ((__global float4*)weights_)[((v_8_ >> 2) + 16)];
      float4 v_35_ = ((v_33_ * v_34_) + v_30_);
      float4 v_36_ = ((v_33_ * v_29_) + v_26_);
      float4 v_37_ = ((v_33_ * v_19_) + v_31_);
      float4 v_38_ = ((v_33_ * v_13_) + v_15_);
      int v_39_ = ((v_8_ + ((input_stride1 * v_6_) + (input_stride2 * (v_7_ + 1)))) + input_offset);
      int4 v__5 = (int4)((v_39_)+(1*0), (v_39_)+(1*1), (v_39_)+(1*2), (v_39_)+(1*3));
      float4 v_40_ = ((float4)(input_[v__5.s0],input_[v__5.s1],input_[v__5.s2],input_[v__5.s3]));
      float4 v_41_ = ((__global float4*)weights_)[((v_8_ >> 2) + 20)];
      float4 v_42_ = ((v_40_ * v_41_) + v_35_);
      float4 v_43_ = ((v_40_ * v_34_) + v_36_);
      float4 v_44_ = ((v_40_ * v_24_) + v_37_);
      float4 v_45_ = ((v_40_ * v_19_) + v_38_);
      int v_46_ = ((v_8_ + ((input_stride1 * (v_6_ + 1)) + (input_stride2 * (v_7_ + -1)))) + input_offset);
      int4 v__6 = (int4)((v_46_)+(1*0), (v_46_)+(1*1), (v_46_)+(1*2), (v_46_)+(1*3));
      float4 v_47_ = ((float4)(input_[v__6.s0],input_[v__6.s1],input_[v__6.s2],input_[v__6.s3]));
      float4 v_48_ = ((__global float4*)weights_)[((v_8_ >> 2) + 24)];
      float4 v_49_ = ((v_47_ * v_48_) + v_42_);
      float4 v_50_ = ((v_47_ * v_29_) + v_44_);
      int v_51_ = ((v_8_ + ((input_stride1 * (v_6_ + 1)) + (input_stride2 * v_7_))) + input_offset);
      int4 v__7 = (int4)((v_51_)+(1*0), (v_51_)+(1*1), (v_51_)+(1*2), (v_51_)+(1*3));
      float4 v_52_ = ((float4)(input_[v__7.s0],input_[v__7.s1],input_[v__7.s2],input_[v__7.s3]));
      float4 v_53_ = ((__global float4*)weights_)[((v_8_ >> 2) + 28)];
      float4 v_54_ = ((v_52_ * v_53_) + v_49_);
      float4 v_55_ = ((v_52_ * v_48_) + v_43_);
      float4 v_56_ = ((v_52_ * v_34_) + v_50_);
      float4 v_57_ = ((v_52_ * v_29_) + v_45_);
      int v_58_ = ((v_8_ + ((input_stride1 * (v_6_ + 1)) + (input_stride2 * (v_7_ + 1)))) + input_offset);
      int4 v__8 = (int4)((v_58_)+(1*0), (v_58_)+(1*1), (v_58_)+(1*2), (v_58_)+(1*3));
      float4 v_59_ = ((float4)(input_[v__8.s0],input_[v__8.s1],input_[v__8.s2],input_[v__8.s3]));
      float4 v_60_ = ((__global float4*)weights_)[((v_8_ >> 2) + 32)];
      float4 v_61_ = ((v_59_ * v_60_) + v_54_);
      float4 v_62_ = ((v_59_ * v_53_) + v_55_);
      float4 v_63_ = ((v_59_ * v_41_) + v_56_);
      float4 v_64_ = ((v_59_ * v_34_) + v_57_);
      float4 v_65_ = select(v_61_, ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)), (convert_int4((((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)) > v_61_))));
      float4 v_66_ = select(v_65_, ((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)), (convert_int4((((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)) < v_65_))));
      int v_67_ = (((v_6_ * 128) + (v_7_ * 16)) + v_8_);
      ((__global float4*)output_)[(v_67_ >> 2)] = v_66_;
      int v_69_ = ((v_8_ + ((input_stride1 * (v_6_ + -1)) + (input_stride2 * (v_7_ + 2)))) + input_offset);
      int4 v__9 = (int4)((v_69_)+(1*0), (v_69_)+(1*1), (v_69_)+(1*2), (v_69_)+(1*3));
      float4 v_70_ = ((float4)(input_[v__9.s0],input_[v__9.s1],input_[v__9.s2],input_[v__9.s3]));
      float4 v_71_ = ((v_70_ * v_24_) + v_62_);
      int v_72_ = ((v_8_ + ((input_stride1 * v_6_) + (input_stride2 * (v_7_ + 2)))) + input_offset);
      int4 v__10 = (int4)((v_72_)+(1*0), (v_72_)+(1*1), (v_72_)+(1*2), (v_72_)+(1*3));
      float4 v_73_ = ((float4)(input_[v__10.s0],input_[v__10.s1],input_[v__10.s2],input_[v__10.s3]));
      float4 v_74_ = ((v_73_ * v_41_) + v_71_);
      float4 v_75_ = ((v_73_ * v_24_) + v_64_);
      int v_76_ = ((v_8_ + ((input_stride1 * (v_6_ + 1)) + (input_stride2 * (v_7_ + 2)))) + input_offset);
      int4 v__11 = (int4)((v_76_)+(1*0), (v_76_)+(1*1), (v_76_)+(1*2), (v_76_)+(1*3));
      float4 v_77_ = ((float4)(input_[v__11.s0],input_[v__11.s1],input_[v__11.s2],input_[v__11.s3]));
      float4 v_78_ = ((v_77_ * v_60_) + v_74_);
      float4 v_79_ = ((v_77_ * v_41_) + v_75_);
      float4 v_80_ = select(v_78_, ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)), (convert_int4((((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)) > v_78_))));
      float4 v_81_ = select(v_80_, ((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)), (convert_int4((((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)) < v_80_))));
      ((__global float4*)output_)[((v_67_ >> 2) + 4)] = v_81_;
      int v_82_ = ((v_8_ + ((input_stride1 * (v_6_ + 2)) + (input_stride2 * (v_7_ + -1)))) + input_offset);
      int4 v__12 = (int4)((v_82_)+(1*0), (v_82_)+(1*1), (v_82_)+(1*2), (v_82_)+(1*3));
      float4 v_83_ = ((float4)(input_[v__12.s0],input_[v__12.s1],input_[v__12.s2],input_[v__12.s3]));
      float4 v_84_ = ((v_83_ * v_48_) + v_63_);
      int v_85_ = ((v_8_ + ((input_stride1 * (v_6_ + 2)) + (input_stride2 * v_7_))) + input_offset);
      int4 v__13 = (int4)((v_85_)+(1*0), (v_85_)+(1*1), (v_85_)+(1*2), (v_85_)+(1*3));
      float4 v_86_ = ((float4)(input_[v__13.s0],input_[v__13.s1],input_[v__13.s2],input_[v__13.s3]));
      float4 v_87_ = ((v_86_ * v_53_) + v_84_);
      float4 v_88_ = ((v_86_ * v_48_) + v_79_);
      int v_89_ = ((v_8_ + ((input_stride1 * (v_6_ + 2)) + (input_stride2 * (v_7_ + 1)))) + input_offset);
      int4 v__14 = (int4)((v_89_)+(1*0), (v_89_)+(1*1), (v_89_)+(1*2), (v_89_)+(1*3));
      float4 v_90_ = ((float4)(input_[v__14.s0],input_[v__14.s1],input_[v__14.s2],input_[v__14.s3]));
      float4 v_91_ = ((v_90_ * v_60_) + v_87_);
      float4 v_92_ = ((v_90_ * v_53_) + v_88_);
      float4 v_93_ = select(v_91_, ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)), (convert_int4((((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)) > v_91_))));
      float4 v_94_ = select(v_93_, ((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)), (convert_int4((((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)) < v_93_))));
      ((__global float4*)output_)[((v_67_ >> 2) + 32)] = v_94_;
      int v_95_ = ((v_8_ + ((input_stride1 * (v_6_ + 2)) + (input_stride2 * (v_7_ + 2)))) + input_offset);
      int4 v__15 = (int4)((v_95_)+(1*0), (v_95_)+(1*1), (v_95_)+(1*2), (v_95_)+(1*3));
      float4 v_96_ = ((float4)(input_[v__15.s0],input_[v__15.s1],input_[v__15.s2],input_[v__15.s3]));
      float4 v_97_ = ((v_96_ * v_60_) + v_92_);
      float4 v_98_ = select(v_97_, ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)), (convert_int4((((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)) > v_97_))));
      float4 v_99_ = select(v_98_, ((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)), (convert_int4((((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)) < v_98_))));
      ((__global float4*)output_)[((v_67_ >> 2) + 36)] = v_99_;
    } else {
      int v_100_ = ((v_8_ + ((input_stride1 * (v_6_ + -1)) + (input_stride2 * (v_7_ + -1)))) + input_offset);
      float4 condval;
      if (((bool)((v_6_ + -1) >= 0)) && ((bool)((v_7_ + -1) >= 0))) {
        int4 v__16 = (int4)((v_100_)+(1*0), (v_100_)+(1*1), (v_100_)+(1*2), (v_100_)+(1*3));
        condval = ((float4)(input_[v__16.s0],input_[v__16.s1],input_[v__16.s2],input_[v__16.s3]));
      } else {
        condval = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
      }
      float4 v_101_ = condval;
      float4 v_102_ = ((__global float4*)weights_)[(v_8_ >> 2)];
      float4 v_103_ = ((__global float4*)bias_)[(v_8_ >> 2)];
      float4 v_104_ = ((v_101_ * v_102_) + v_103_);
      int v_105_ = ((v_8_ + ((input_stride1 * (v_6_ + -1)) + (input_stride2 * v_7_))) + input_offset);
      float4 condval_1;
      if ((v_6_ + -1) >= 0) {
        int4 v__17 = (int4)((v_105_)+(1*0), (v_105_)+(1*1), (v_105_)+(1*2), (v_105_)+(1*3));
        condval_1 = ((float4)(input_[v__17.s0],input_[v__17.s1],input_[v__17.s2],input_[v__17.s3]));
      } else {
        condval_1 = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
      }
      float4 v_106_ = condval_1;
      float4 v_107_ = ((__global float4*)weights_)[((v_8_ >> 2) + 4)];
      float4 v_108_ = ((v_106_ * v_107_) + v_104_);
      float4 v_109_ = ((v_106_ * v_102_) + v_103_);
      int v_110_ = ((v_8_ + ((input_stride1 * (v_6_ + -1)) + (input_stride2 * (v_7_ + 1)))) + input_offset);
      float4 condval_2;
      if ((v_6_ + -1) >= 0) {
        int4 v__18 = (int4)((v_110_)+(1*0), (v_110_)+(1*1), (v_110_)+(1*2), (v_110_)+(1*3));
        condval_2 = ((float4)(input_[v__18.s0],input_[v__18.s1],input_[v__18.s2],input_[v__18.s3]));
      } else {
        condval_2 = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
      }
      float4 v_111_ = condval_2;
      float4 v_112_ = ((__global float4*)weights_)[((v_8_ >> 2) + 8)];
      float4 v_113_ = ((v_111_ * v_112_) + v_108_);
      float4 v_114_ = ((v_111_ * v_107_) + v_109_);
      int v_115_ = ((v_8_ + ((input_stride1 * v_6_) + (input_stride2 * (v_7_ + -1)))) + input_offset);
      float4 condval_3;
      if ((v_7_ + -1) >= 0) {
        int4 v__19 = (int4)((v_115_)+(1*0), (v_115_)+(1*1), (v_115_)+(1*2), (v_115_)+(1*3));
        condval_3 = ((float4)(input_[v__19.s0],input_[v__19.s1],input_[v__19.s2],input_[v__19.s3]));
      } else {
        condval_3 = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
      }
      float4 v_116_ = condval_3;
      float4 v_117_ = ((__global float4*)weights_)[((v_8_ >> 2) + 12)];
      float4 v_118_ = ((v_116_ * v_117_) + v_113_);
      float4 v_119_ = ((v_116_ * v_102_) + v_103_);
      int v_120_ = ((v_8_ + ((input_stride1 * v_6_) + (input_stride2 * v_7_))) + input_offset);
      int4 v__20 = (int4)((v_120_)+(1*0), (v_120_)+(1*1), (v_120_)+(1*2), (v_120_)+(1*3));
      float4 v_121_ = ((float4)(input_[v__20.s0],input_[v__20.s1],input_[v__20.s2],input_[v__20.s3]));
      float4 v_122_ = ((__global float4*)weights_)[((v_8_ >> 2) + 16)];
      float4 v_123_ = ((v_121_ * v_122_) + v_118_);
      float4 v_124_ = ((v_121_ * v_117_) + v_114_);
      float4 v_125_ = ((v_121_ * v_107_) + v_119_);
      float4 v_126_ = ((v_121_ * v_102_) + v_103_);
      int v_127_ = ((v_8_ + ((input_stride1 * v_6_) + (input_stride2 * (v_7_ + 1)))) + input_offset);
      int4 v__21 = (int4)((v_127_)+(1*0), (v_127_)+(1*1), (v_127_)+(1*2), (v_127_)+(1*3));
      float4 v_128_ = ((float4)(input_[v__21.s0],input_[v__21.s1],input_[v__21.s2],input_[v__21.s3]));
      float4 v_129_ = ((__global float4*)weights_)[((v_8_ >> 2) + 20)];
      float4 v_130_ = ((v_128_ * v_129_) + v_123_);
      float4 v_131_ = ((v_128_ * v_122_) + v_124_);
      float4 v_132_ = ((v_128_ * v_112_) + v_125_);
      float4 v_133_ = ((v_128_ * v_107_) + v_126_);
      int v_134_ = ((v_8_ + ((input_stride1 * (v_6_ + 1)) + (input_stride2 * (v_7_ + -1)))) + input_offset);
      float4 condval_4;
      if ((v_7_ + -1) >= 0) {
        int4 v__22 = (int4)((v_134_)+(1*0), (v_134_)+(1*1), (v_134_)+(1*2), (v_134_)+(1*3));
        condval_4 = ((float4)(input_[v__22.s0],input_[v__22.s1],input_[v__22.s2],input_[v__22.s3]));
      } else {
        condval_4 = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
      }
      float4 v_135_ = condval_4;
      float4 v_136_ = ((__global float4*)weights_)[((v_8_ >> 2) + 24)];
      float4 v_137_ = ((v_135_ * v_136_) + v_130_);
      float4 v_138_ = ((v_135_ * v_117_) + v_132_);
      int v_139_ = ((v_8_ + ((input_stride1 * (v_6_ + 1)) + (input_stride2 * v_7_))) + input_offset);
      int4 v__23 = (int4)((v_139_)+(1*0), (v_139_)+(1*1), (v_139_)+(1*2), (v_139_)+(1*3));
      float4 v_140_ = ((float4)(input_[v__23.s0],input_[v__23.s1],input_[v__23.s2],input_[v__23.s3]));
      float4 v_141_ = ((__global float4*)weights_)[((v_8_ >> 2) + 28)];
      float4 v_142_ = ((v_140_ * v_141_) + v_137_);
      float4 v_143_ = ((v_140_ * v_136_) + v_131_);
      float4 v_144_ = ((v_140_ * v_122_) + v_138_);
      float4 v_145_ = ((v_140_ * v_117_) + v_133_);
      int v_146_ = ((v_8_ + ((input_stride1 * (v_6_ + 1)) + (input_stride2 * (v_7_ + 1)))) + input_offset);
      int4 v__24 = (int4)((v_146_)+(1*0), (v_146_)+(1*1), (v_146_)+(1*2), (v_146_)+(1*3));
      float4 v_147_ = ((float4)(input_[v__24.s0],input_[v__24.s1],input_[v__24.s2],input_[v__24.s3]));
      float4 v_148_ = ((__global float4*)weights_)[((v_8_ >> 2) + 32)];
      float4 v_149_ = ((v_147_ * v_148_) + v_142_);
      float4 v_150_ = ((v_147_ * v_141_) + v_143_);
      float4 v_151_ = ((v_147_ * v_129_) + v_144_);
      float4 v_152_ = ((v_147_ * v_122_) + v_145_);
      float4 v_153_ = select(v_149_, ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)), (convert_int4((((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)) > v_149_))));
      float4 v_154_ = select(v_153_, ((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)), (convert_int4((((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)) < v_153_))));
      int v_155_ = (((v_6_ * 128) + (v_7_ * 16)) + v_8_);
      ((__global float4*)output_)[(v_155_ >> 2)] = v_154_;
      int v_156_ = ((v_8_ + ((input_stride1 * (v_6_ + -1)) + (input_stride2 * (v_7_ + 2)))) + input_offset);
      float4 condval_5;
      if (((bool)((v_6_ + -1) >= 0)) && ((bool)(((v_7_ * -1) + 5) >= 0))) {
        int4 v__25 = (int4)((v_156_)+(1*0), (v_156_)+(1*1), (v_156_)+(1*2), (v_156_)+(1*3));
        condval_5 = ((float4)(input_[v__25.s0],input_[v__25.s1],input_[v__25.s2],input_[v__25.s3]));
      } else {
        condval_5 = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
      }
      float4 v_157_ = condval_5;
      float4 v_158_ = ((v_157_ * v_112_) + v_150_);
      int v_159_ = ((v_8_ + ((input_stride1 * v_6_) + (input_stride2 * (v_7_ + 2)))) + input_offset);
      float4 condval_6;
      if (((v_7_ * -1) + 5) >= 0) {
        int4 v__26 = (int4)((v_159_)+(1*0), (v_159_)+(1*1), (v_159_)+(1*2), (v_159_)+(1*3));
        condval_6 = ((float4)(input_[v__26.s0],input_[v__26.s1],input_[v__26.s2],input_[v__26.s3]));
      } else {
        condval_6 = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
      }
      float4 v_160_ = condval_6;
      float4 v_161_ = ((v_160_ * v_129_) + v_158_);
      float4 v_162_ = ((v_160_ * v_112_) + v_152_);
      int v_163_ = ((v_8_ + ((input_stride1 * (v_6_ + 1)) + (input_stride2 * (v_7_ + 2)))) + input_offset);
      float4 condval_7;
      if (((v_7_ * -1) + 5) >= 0) {
        int4 v__27 = (int4)((v_163_)+(1*0), (v_163_)+(1*1), (v_163_)+(1*2), (v_163_)+(1*3));
        condval_7 = ((float4)(input_[v__27.s0],input_[v__27.s1],input_[v__27.s2],input_[v__27.s3]));
      } else {
        condval_7 = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
      }
      float4 v_164_ = condval_7;
      float4 v_165_ = ((v_164_ * v_148_) + v_161_);
      float4 v_166_ = ((v_164_ * v_129_) + v_162_);
      float4 v_167_ = select(v_165_, ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)), (convert_int4((((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)) > v_165_))));
      float4 v_168_ = select(v_167_, ((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)), (convert_int4((((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)) < v_167_))));
      ((__global float4*)output_)[((v_155_ >> 2) + 4)] = v_168_;
      int v_169_ = ((v_8_ + ((input_stride1 * (v_6_ + 2)) + (input_stride2 * (v_7_ + -1)))) + input_offset);
      float4 condval_8;
      if (((bool)(((v_6_ * -1) + 5) >= 0)) && ((bool)((v_7_ + -1) >= 0))) {
        int4 v__28 = (int4)((v_169_)+(1*0), (v_169_)+(1*1), (v_169_)+(1*2), (v_169_)+(1*3));
        condval_8 = ((float4)(input_[v__28.s0],input_[v__28.s1],input_[v__28.s2],input_[v__28.s3]));
      } else {
        condval_8 = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
      }
      float4 v_170_ = condval_8;
      float4 v_171_ = ((v_170_ * v_136_) + v_151_);
      int v_172_ = ((v_8_ + ((input_stride1 * (v_6_ + 2)) + (input_stride2 * v_7_))) + input_offset);
      float4 condval_9;
      if (((v_6_ * -1) + 5) >= 0) {
        int4 v__29 = (int4)((v_172_)+(1*0), (v_172_)+(1*1), (v_172_)+(1*2), (v_172_)+(1*3));
        condval_9 = ((float4)(input_[v__29.s0],input_[v__29.s1],input_[v__29.s2],input_[v__29.s3]));
      } else {
        condval_9 = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
      }
      float4 v_173_ = condval_9;
      float4 v_174_ = ((v_173_ * v_141_) + v_171_);
      float4 v_175_ = ((v_173_ * v_136_) + v_166_);
      int v_176_ = ((v_8_ + ((input_stride1 * (v_6_ + 2)) + (input_stride2 * (v_7_ + 1)))) + input_offset);
      float4 condval_10;
      if (((v_6_ * -1) + 5) >= 0) {
        int4 v__30 = (int4)((v_176_)+(1*0), (v_176_)+(1*1), (v_176_)+(1*2), (v_176_)+(1*3));
        condval_10 = ((float4)(input_[v__30.s0],input_[v__30.s1],input_[v__30.s2],input_[v__30.s3]));
      } else {
        condval_10 = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
      }
      float4 v_177_ = condval_10;
      float4 v_178_ = ((v_177_ * v_148_) + v_174_);
      float4 v_179_ = ((v_177_ * v_141_) + v_175_);
      float4 v_180_ = select(v_178_, ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)), (convert_int4((((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)) > v_178_))));
      float4 v_181_ = select(v_180_, ((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)), (convert_int4((((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)) < v_180_))));
      ((__global float4*)output_)[((v_155_ >> 2) + 32)] = v_181_;
      int v_182_ = ((v_8_ + ((input_stride1 * (v_6_ + 2)) + (input_stride2 * (v_7_ + 2)))) + input_offset);
      float4 condval_11;
      if (((bool)(((v_6_ * -1) + 5) >= 0)) && ((bool)(((v_7_ * -1) + 5) >= 0))) {
        int4 v__31 = (int4)((v_182_)+(1*0), (v_182_)+(1*1), (v_182_)+(1*2), (v_182_)+(1*3));
        condval_11 = ((float4)(input_[v__31.s0],input_[v__31.s1],input_[v__31.s2],input_[v__31.s3]));
      } else {
        condval_11 = ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f));
      }
      float4 v_183_ = condval_11;
      float4 v_184_ = ((v_183_ * v_148_) + v_179_);
      float4 v_185_ = select(v_184_, ((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)), (convert_int4((((float4)(0.000000e+00f, 0.000000e+00f, 0.000000e+00f, 0.000000e+00f)) > v_184_))));
      float4 v_186_ = select(v_185_, ((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)), (convert_int4((((float4)(6.000000e+00f, 6.000000e+00f, 6.000000e+00f, 6.000000e+00f)) < v_185_))));
      ((__global float4*)output_)[((v_155_ >> 2) + 36)] = v_186_;
    }
  }
}

